"""docker-compose.yml, as Compose reads it."""

import json
import os

from tests.deploy.support.programs import ROOT, run


def services(*profiles, **variables):
    flags = [f"--profile={profile}" for profile in profiles]
    output = run("docker-compose", "--env-file", os.devnull, *flags, "config", "--format=json", cwd=ROOT, env=variables)
    return json.loads(output)["services"]
