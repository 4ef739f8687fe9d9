from mentee.cli import main

main()
