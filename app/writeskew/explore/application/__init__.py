"""Race an application's own functions, by holding their statements in a proxy.

    callable -> its driver -> ProxyConnection -> temporary database
                                ^
                          CallableSession <- the explorer

Only one callable runs at a time, so whatever arrives belongs to the session that is running.
"""
