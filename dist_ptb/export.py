from dist_ptb.commands import cli, export

if __name__ == "__main__":
    cli.run(export.main)
