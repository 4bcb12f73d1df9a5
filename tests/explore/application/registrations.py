"""A helper module with state of its own, for tests of callables that share Python memory."""

registered_keys = set()
request_count = 0


def register_once(key, save):
    if key not in registered_keys:
        save()
        registered_keys.add(key)


def count_request():
    global request_count
    request_count += 1
