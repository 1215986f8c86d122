from recibo_cli.main import main

main()
