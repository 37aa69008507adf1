from juece_cli import main

main(prog_name="juece")
