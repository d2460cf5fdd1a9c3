"""`offtake topics`."""

from dataclasses import asdict

import typer

from offtake_cli import output
from offtake_cli.interrupts import run_async
from offtake_cli.options import Json, examples

app = typer.Typer()


@app.callback()
def topics() -> None:
    """Manage Offtake's Kafka topics."""


@app.command(epilog=examples("OFFTAKE_KAFKA=localhost:9092 offtake topics apply"))
def apply(as_json: Json = False) -> None:
    """Create the topics on the cluster that OFFTAKE_KAFKA names, or grow them.

    Never removes a topic or a partition, and never shortens a retention. Safe to run again.
    """
    from offtake.bus.kafka_admin import apply_topics
    from offtake.bus.kafka_settings import KafkaSettings

    applied = run_async(apply_topics, KafkaSettings.load())
    for topic in applied:
        for warning in topic.warnings:
            output.note(f"Warning: {warning}")
    if as_json:
        output.document({"topics": [asdict(topic) for topic in applied]})
        return
    for topic in applied:
        state = "created" if topic.created else "changed" if topic.changes else "unchanged"
        output.line(
            f"{topic.name}: {state}",
            *(f"  {change}" for change in topic.changes),
            *(f"  kept {excess}" for excess in topic.kept),
        )
