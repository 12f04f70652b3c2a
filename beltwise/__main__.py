from beltwise.cli import main

main()
