from dist_ptb.commands import cli, pod

if __name__ == "__main__":
    cli.run(pod.main)
