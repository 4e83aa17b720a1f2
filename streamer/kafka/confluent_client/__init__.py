"""The daemon's client, on confluent-kafka."""

from streamer.kafka.client import Client
from streamer.kafka.confluent_client.member import ConfluentMember
from streamer.kafka.confluent_client.reader import ConfluentReader
from streamer.kafka.confluent_client.writer import ConfluentWriter

CLIENT = Client(ConfluentMember, ConfluentWriter, ConfluentReader)
