"""The daemon's client, on kafka-python. Its few private attributes are why 3.0 is pinned."""

from streamer.kafka.client import Client
from streamer.kafka.python_client.member import PythonMember
from streamer.kafka.python_client.reader import PythonReader
from streamer.kafka.python_client.writer import PythonWriter

CLIENT = Client(PythonMember, PythonWriter, PythonReader)
