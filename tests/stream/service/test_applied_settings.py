"""What was applied to a running line, when it starts again from an edited config."""

from beltwise.configs.line import LineSettings
from beltwise.stream.clients.control import configure_service, settings_in_force
from beltwise.stream.log import Configure


def test_a_table_is_replaced_only_if_the_config_has_changed_there(serve, caplog):
    def costs(miss):
        return {"target": "grenade", "miss": miss, "false_alarm": 1}

    def restarted(served, **line):
        served.stop()
        served = serve(line=line)
        return served, settings_in_force(served.state)

    served = serve(line={"policy": costs(5)})
    configure_service(served.state, Configure(LineSettings(policy=costs(50))))
    served, settings = restarted(served, policy=costs(5), learning={"audit": 0.1})
    assert (settings.policy.miss, settings.learning.audit) == (50, 0.1)
    served, settings = restarted(served, policy=costs(7), learning={"audit": 0.1})
    assert settings.policy.miss == 7

    configure_service(served.state, Configure(LineSettings(policy={}, learning={"audit": 0.1})))
    served, settings = restarted(served, policy=costs(7), learning={"audit": 0.1, "audit_action": "eject"})
    assert settings.policy.miss == 7  # the applied policy has no such action
    assert "The config replaces what was in force for 'policy'" in caplog.text
