from consensio.cli.app import main

main()
