from dist_ptb.commands import cli, compare

if __name__ == "__main__":
    cli.run(compare.main)
