"""The act `access`: one broker that takes only signed requests."""

import json
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from harness import remoting
from harness.systems import Keelmq, System

ACT = "access"


def protect(system: System, topics: Iterable[str], home: Path) -> System:
    """Gives each scenario an account, named after its topic, for that topic and its group."""
    assert isinstance(system, Keelmq)
    accounts = [
        {
            "accessKey": topic,
            "secretKey": f"{topic}-秘密",
            "topicPerms": [f"{topic}=PUB|SUB"],
            "groupPerms": [f"{topic}-group=SUB"],
        }
        for topic in topics
    ]
    file = home / "plain_acl.yml"
    # JSON is YAML.
    file.write_text(json.dumps({"accounts": accounts}))
    admin = {"username": remoting.ACCESS_KEY, "password": remoting.SECRET_KEY}
    settings = {
        "aclEnable": "true",
        "aclFile": str(file),
        "authenticationEnabled": "true",
        "authorizationEnabled": "true",
        "initAuthenticationUser": json.dumps(admin),
    }
    return replace(system, replicated=False).with_settings(settings)
