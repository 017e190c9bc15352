from prony._main import main

main()
