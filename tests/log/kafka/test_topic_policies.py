"""Topics on clusters that are not ours to configure. Stock brokers have no policy, so this is a stand-in."""

from concurrent.futures import Future
from types import SimpleNamespace

from confluent_kafka import KafkaError, KafkaException

from fabriclog.log.kafka import topics
from fabriclog.log.kafka.topics import TopicInfo
from fabriclog.log.open_log import open_log


def test_a_policy_that_keeps_the_election_setting_still_gets_its_topics(
    kafka_url, tmp_path, monkeypatch
):
    ensure, refused = topics.ensure, []

    def behind_a_policy(cluster, *arguments, **options):
        def create_topics(wanted, **timeouts):
            if not any("unclean.leader.election.enable" in each.config for each in wanted):
                return cluster.admin.create_topics(wanted, **timeouts)
            refused.append(answer := Future())
            answer.set_exception(KafkaException(KafkaError(KafkaError.POLICY_VIOLATION)))
            return {each.topic: answer for each in wanted}

        return ensure(
            With(cluster, admin=With(cluster.admin, create_topics=create_topics)),
            *arguments,
            **options,
        )

    monkeypatch.setattr(topics, "ensure", behind_a_policy)
    log = open_log(tmp_path, kafka_url, create=True)
    try:
        assert "kv" in log.identity() and refused
    finally:
        log.close()


class With(SimpleNamespace):
    """An object with some attributes replaced."""

    def __init__(self, inner, **own):
        super().__init__(inner=inner, **own)

    def __getattr__(self, name):
        return getattr(self.inner, name)


def test_two_replicas_are_unsafe_only_where_a_third_is_possible():
    def warnings(brokers):
        return list(topics._unsafe_in("faults", TopicInfo("id", 4, 2), {}, brokers, None))

    assert warnings(2) == []
    assert ["add a third" in each for each in warnings(3)] == [True]
