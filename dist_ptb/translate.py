from dist_ptb.commands import cli, translate

if __name__ == "__main__":
    cli.run(translate.main)
