from dist_ptb.commands import cli, forecast

if __name__ == "__main__":
    cli.run(forecast.main)
