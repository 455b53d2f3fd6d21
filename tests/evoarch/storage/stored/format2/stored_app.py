import hydra


@hydra.main(version_base=None, config_path=".", config_name="stored_config")
def main(config):
    return (config.x - config.target) ** 2


if __name__ == "__main__":
    main()
