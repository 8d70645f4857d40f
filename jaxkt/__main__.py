from jaxkt.cli.app import main

main()
