"""The page of `streamer replay --report`: recorded during the replay, drawn at its end."""
