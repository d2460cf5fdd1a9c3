"""Prometheus's own checker of metrics and rules."""

from tests.servers.programs import or_skip, run, system_program


def promtool(*arguments, text=""):
    with or_skip():
        program = system_program("promtool")
    return run([program, *map(str, arguments)], text)
