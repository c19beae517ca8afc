"""Real git repositories, with a model whose time and output each commit chooses."""

import hashlib
import os
import subprocess
from pathlib import Path

# Sleeping, so that a busy machine cannot hide the difference. The output says which copy ran.
LAYERS = """
import time, torch

class Wait(torch.nn.Module):
    def forward(self, x):
        time.sleep({ms} / 1000)
        return x * 0 + {value}
"""
MODEL = """
import collections, torch
from {module} import Wait

def build():
    return torch.nn.Sequential(collections.OrderedDict(act=torch.nn.ReLU(), wait=Wait()))
"""
BRIEFLY = "--input", "1x2", "--iter", "3", "--warmup", "0", "--processes", "1"


def layers(value=0, ms=0):
    return LAYERS.format(value=value, ms=ms)


class Project:
    def __init__(self, root):
        self.root = Path(root)
        self.root.mkdir(parents=True, exist_ok=True)
        self.git("init", "--initial-branch=main")

    def git(self, *words):
        settings = "user.name=test", "user.email=test@example.invalid", "protocol.file.allow=always"
        command = ["git", *(word for each in settings for word in ("-c", each)), *map(str, words)]
        done = subprocess.run(command, cwd=self.root, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def write(self, files):
        for name, text in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(text)

    def commit(self, files=None, subject="A change"):
        self.write(files or {})
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "-m", subject)
        return self.git("rev-parse", "HEAD")

    def start(self, module="layers", path="layers.py", **how):
        return self.commit({"model.py": MODEL.format(module=module), path: layers(**how)})

    def snapshot(self):
        """Every file's content and date, .git's included."""
        paths = (Path(folder, name) for folder, _, names in os.walk(self.root) for name in names)
        return {p: (hashlib.sha256(p.read_bytes()).digest(), p.stat().st_mtime_ns) for p in paths}
