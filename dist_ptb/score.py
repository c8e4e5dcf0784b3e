from dist_ptb.commands import cli, score

if __name__ == "__main__":
    cli.run(score.main)
