from dist_ptb.commands import cli, install_horovod

if __name__ == "__main__":
    cli.run(install_horovod.main)
