from dist_ptb.commands import cli, horovodrun

if __name__ == "__main__":
    cli.run(horovodrun.main)
