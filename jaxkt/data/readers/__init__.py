"""Reading files and tables of any known layout."""
