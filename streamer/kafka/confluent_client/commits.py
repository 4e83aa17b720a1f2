"""Offset commits outside a transaction, passed to the thread that polls."""

from collections import deque
from concurrent.futures import Future

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from streamer.kafka.client import REQUEST_TIMEOUT, Interrupted
from streamer.kafka.confluent_client.shared import failure
from streamer.settings.kafka import KafkaSettings


class Commits:
    """Offsets that other threads want committed. Only the polling thread may use the consumer."""

    def __init__(self, settings: KafkaSettings) -> None:
        self._settings = settings
        self._unsent: deque[TopicPartition] = deque()
        self._awaited: dict[tuple[int, int], Future[KafkaError | None]] = {}

    def request(self, partition: int, offset: int) -> None:
        answer = self._awaited[partition, offset] = Future()
        self._unsent.append(TopicPartition(self._settings.topic, partition, offset))
        try:
            if error := answer.result(REQUEST_TIMEOUT):
                raise failure(error, self._settings)
        except TimeoutError:
            self._awaited.pop((partition, offset), None)
            raise Interrupted("the group's coordinator did not answer") from None

    def send(self, consumer: Consumer) -> None:
        while self._unsent:
            consumer.commit(offsets=[self._unsent.popleft()], asynchronous=True)

    def send_and_wait(self, consumer: Consumer) -> None:
        """For use in a rebalance, during which no poll delivers the answers to `send`."""
        self._unsent.clear()
        for partition, offset in list(self._awaited):
            places = [TopicPartition(self._settings.topic, partition, offset)]
            try:
                self.answered(None, consumer.commit(offsets=places, asynchronous=False))
            except KafkaException as error:
                self.answered(error.args[0], places)

    def answered(self, error: KafkaError | None, places: list[TopicPartition]) -> None:
        for place in places:
            if answer := self._awaited.pop((place.partition, place.offset), None):
                answer.set_result(error or place.error)
