from fieldear.cli import main

main()
