from dist_ptb.commands import cli, doctor

if __name__ == "__main__":
    cli.run(doctor.main)
