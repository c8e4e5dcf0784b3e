from dist_ptb.commands import cli, train

if __name__ == "__main__":
    cli.run(train.main)
