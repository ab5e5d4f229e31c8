"""The pytest entry point. It loads in every run of a project, so its modules import only pytest until used."""

pytest_plugins = [
    "replay.plugin.replaying",
    "replay.plugin.recording",
    "replay.plugin.vcr_check",
    "replay.plugin.drilling",
    "replay.plugin.reporting",
]
