"""Fetches the released clients and servers, and builds the programs that use them."""

import os
import shutil
import subprocess
from pathlib import Path

INTEROP = Path(__file__).resolve().parents[1]
ROOT = INTEROP.parents[1]
OUTPUT = ROOT / "target" / "interop"

JAVA_CLIENTS = ("4.9.8", "5.5.0")
JAVA_GRPC_CLIENT = "5.2.2"
APACHE_SERVER = "5.5.0"


def build_keelmq() -> Path:
    target = ROOT / "target"
    command = ["cargo", "build", "--release", "--locked", "--target-dir", str(target)]
    subprocess.run(command, cwd=ROOT, check=True)
    return target / "release" / "keelmq"


def maven_class_path(profile: str, version: str) -> str:
    """The jars of one profile of `pom.xml`, at one RocketMQ version."""
    listing = OUTPUT / f"{profile}-{version}.classpath"
    command = [
        "mvn",
        "--batch-mode",
        "--quiet",
        f"--activate-profiles={profile}",
        f"-Drocketmq.version={version}",
        f"-Dmdep.outputFile={listing}",
        "dependency:build-classpath",
    ]
    # Even when quiet, Maven prints colour codes; show its output only if it matters.
    done = subprocess.run(command, cwd=INTEROP, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise SystemExit(f"cannot fetch RocketMQ's {profile} {version}:\n{done.stdout}")
    return listing.read_text()


def build_java(sources: Path, client_version: str, profile: str = "client", *shared: Path) -> str:
    """Compiles a directory against one client release and returns the class path to run it."""
    jars = maven_class_path(profile, client_version)
    classes = OUTPUT / f"{sources.parent.name}-classes-{client_version}"
    shutil.rmtree(classes, ignore_errors=True)
    options = ["-Xlint:all", "-Werror", "-proc:none", "-encoding", "UTF-8"]
    # Every program may use the class that talks to its runner.
    files = sorted({*sources.glob("*.java"), *shared, INTEROP / "java" / "Runner.java"})
    subprocess.run(["javac", *options, "-cp", jars, "-d", classes, *files], check=True)
    return f"{classes}{os.pathsep}{jars}"


def build_go(sources: Path) -> Path:
    program = OUTPUT / f"{sources.parent.name}-go"
    command = ["go", "build", "-buildvcs=false", "-o", str(program), "."]
    subprocess.run(command, cwd=sources, check=True)
    return program


def java_command(class_path: str, home: Path, *options: str) -> list[str]:
    """A JVM that keeps its logs and files under `home`, and asks no DNS server for its name."""
    hosts = home / "hosts"
    hosts.write_text(f"127.0.0.1 localhost {os.uname().nodename}\n")
    properties = [f"-Duser.home={home}", f"-Djdk.net.hosts.file={hosts}"]
    return ["java", "-XX:-UsePerfData", *properties, *options, "-cp", class_path]
