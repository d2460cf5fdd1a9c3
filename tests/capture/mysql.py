from contextlib import closing, contextmanager

import pymysql

from tests.capture.subject import Subject, Writer
from tests.servers.mysql import MariaDb


class MysqlWriter(Writer):
    def __init__(self, cursor):
        self.execute = cursor.execute


class MysqlSubject(Subject):
    @property
    def is_mariadb(self):
        return isinstance(self.database.server, MariaDb)

    @contextmanager
    def writer(self):
        server = self.database.server
        login = {"user": server.user, "password": server.password, "database": self.database.name}
        connection = pymysql.connect(host=server.host, port=server.port, autocommit=True, **login)
        with closing(connection), connection.cursor() as cursor:
            # Or a writer's gap locks would hold up, or deadlock with, another's keys.
            cursor.execute("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")
            yield MysqlWriter(cursor)

    def lose_log(self):
        def files():
            return [line.split("\t")[0] for line in self.execute("SHOW BINARY LOGS").splitlines()]

        self.execute("FLUSH BINARY LOGS")
        while len(kept := files()) > 1:  # MariaDB keeps a file until InnoDB has flushed its rows
            self.execute(f"FLUSH ENGINE LOGS; PURGE BINARY LOGS TO '{kept[-1]}'")

    def reset_log(self):
        self.execute("RESET MASTER" if self.is_mariadb else "RESET BINARY LOGS AND GTIDS")

    @contextmanager
    def setting(self, name, value):
        before = self.execute(f"SELECT @@global.{name}").strip()
        self.execute(f"SET GLOBAL {name} = {value}")
        try:
            yield
        finally:
            self.execute(f"SET GLOBAL {name} = {before}")
