"""The server's own settings. Each is a flag of `nolan serve` and, for any launcher, an environment variable."""

import argparse
import os

from pydantic import Field, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from nolan_vllm.errors import Refusal, SetupError
from nolan_vllm.frontend.fields import Fields
from nolan_vllm.method.modes import CHECKS, DEFAULT_MODE, MODES


class Options(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="NOLAN_", env_ignore_empty=True)

    mode: str = Field(DEFAULT_MODE, description=f"The mode of a request that names none: {', '.join(MODES)}.")
    gamma: float | None = Field(None, description="The gamma of a request that gives none. Unset, it goes by mode.")
    cutoff: float | None = Field(None, description="The cutoff of a request that gives none. Unset, it goes by mode.")
    check: str = Field("off", description=f"The object check of a request that names none: {', '.join(CHECKS)}.")
    allow_no_key: bool = Field(False, description="Listen beyond loopback although no API key is set.")
    server_names: str = Field("", description="With no key: public names of this server, with commas between, or *.")
    require_gpu: bool = Field(False, description="Stop if no GPU is found, rather than serve on the CPU.")
    allow_hosts: str = Field("", description="Hosts, with commas between, whose image URLs need not be public.")
    max_body_mb: float = Field(64, gt=0, description="The largest request body, in MiB.")
    max_text_mb: float | None = Field(
        None, gt=0, description="The most text in a request, in MiB. Unset: 2, or 16 bytes a token of context."
    )
    max_pending_mb: float | None = Field(
        None, gt=0, description="Memory for open requests, in MiB. Unset: 1,024, or a 24th of the memory if more."
    )
    max_json_depth: int = Field(64, gt=0, description="How deep a body's JSON may nest.")
    max_megapixels: float = Field(120, gt=0, description="The largest image.")
    max_images: int = Field(64, ge=0, description="The most images in a request.")
    max_download_mb: float = Field(48, gt=0, description="The largest file behind an image URL, in MiB.")
    download_seconds: float = Field(20, gt=0, description="How long an image URL may take, redirects included.")
    max_n: int = Field(128, gt=0, description="The most choices in a request.")
    store_mb: float = Field(256, gt=0, description="Memory for stored responses, in MiB. The oldest go first.")
    store_hours: float = Field(24, gt=0, description="How long a response stays stored.")

    def hosts(self) -> set[str]:
        return {host.strip(" []").lower() for host in self.allow_hosts.split(",") if host.strip()}

    def defaults(self) -> Fields:
        fields = {"nolan_mode": self.mode, "gamma": self.gamma, "nolan_cutoff": self.cutoff, "nolan_check": self.check}
        return Fields.model_validate(fields)


def flag(name: str) -> str:
    return "--nolan-" + name.removeprefix("nolan_").replace("_", "-")


def add_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("NoLan", "Each flag is also a variable: --nolan-mode is NOLAN_MODE.")
    for name, field in Options.model_fields.items():
        default = "" if field.default in (None, "", False) else f" Default: {field.default}."
        switch = {"action": "store_const", "const": "1"} if field.annotation is bool else {"metavar": "VALUE"}
        group.add_argument(flag(name), default=argparse.SUPPRESS, help=f"{field.description}{default}", **switch)  # type: ignore[arg-type]


def export(args: argparse.Namespace) -> None:
    """Put the flags that were given in the environment, which every API process inherits."""
    for name in Options.model_fields:
        if (value := vars(args).pop(f"nolan_{name}", None)) is not None:
            os.environ[f"NOLAN_{name.upper()}"] = value


def load() -> Options:
    try:
        options = Options()  # type: ignore[call-arg]
        options.defaults()
    except ValidationError as error:
        first = error.errors()[0]
        raise SetupError(f"{flag(str(first['loc'][0]))}: {first['msg']}, got {first['input']!r}") from None
    except Refusal as error:
        raise SetupError(f"{flag(str(error.parameter))}: {error}") from None
    return options
