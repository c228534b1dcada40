from symnet_fast.cli import main

main()
