"""Novelty detection on Kafka streams, with FEND-RCC and a bagged one-class SVM."""
