"""The command methods."""

from argparse import Namespace

import idealmax


def run(args: Namespace) -> None:
    print(idealmax.methods())
