"""Files and in-memory tables as rows and columns, whatever those mean."""
