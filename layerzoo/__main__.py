from layerzoo.cli import main

main()
