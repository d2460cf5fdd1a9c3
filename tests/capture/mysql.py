from contextlib import closing, contextmanager

import pymysql
from pymysql.constants import CLIENT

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
    def _cursor(self):
        server = self.database.server
        connection = pymysql.connect(
            host=server.host,
            port=server.port,
            user=server.user,
            password=server.password,
            database=self.database.name,
            autocommit=True,
            client_flag=CLIENT.MULTI_STATEMENTS,
            conv={},
            ssl_disabled=True,
        )
        with closing(connection), connection.cursor() as cursor:
            yield cursor

    def execute(self, sql):
        """In a session of its own, and printed as the client would, which is slow to start."""
        with self._cursor() as cursor:
            cursor.execute(sql)
            rows = [*cursor]
            while cursor.nextset():
                rows += cursor
        return "".join("\t".join(map(str, row)) + "\n" for row in rows)

    @contextmanager
    def writer(self):
        with self._cursor() as cursor:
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
