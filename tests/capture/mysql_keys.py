"""Every type that a MySQL or MariaDB key can have, with awkward values of each, as SQL."""

_LONG = "9" * 35 + "." + "9" * 30
_MANY = ", ".join(f"'m{n}'" for n in range(300))

BOTH = {
    "TINYINT": "-128|127|0|-1",
    "TINYINT UNSIGNED": "0|255|128",
    "SMALLINT": "-32768|32767|5",
    "MEDIUMINT": "-8388608|8388607|-1",
    "MEDIUMINT(7) UNSIGNED ZEROFILL": "16777215|0|42",
    "INT UNSIGNED": "4294967295|2147483648|1",
    "BIGINT": "-9223372036854775808|9223372036854775807|9007199254740993|9007199254740992",
    "BIGINT UNSIGNED": "18446744073709551615|18446744073709551614|9223372036854775808|1",
    "DECIMAL(65,30)": f"{_LONG}|-{_LONG}|0|-0.000000000000000000000000000001|1.5",
    "DECIMAL(65,0)": f"{'9' * 65}|{'9' * 64}8|-7|0",
    "DECIMAL(4,4)": "0.9999|-0.0001|0",
    "DECIMAL(18,9) ZEROFILL": "999999999.999999999|0.5|10",
    "FLOAT": "0.1|16777217|-3.4e38|1e-40|0|1.2345678",
    "DOUBLE": "0.1|1.7976931348623157e308|-5e-324|0.30000000000000004|-0e0|1e15",
    "BIT(1)": "0|1",
    "BIT(11)": "2047|256|1|0",
    "BIT(64)": "18446744073709551615|18446744073709551614|1|0",
    "YEAR": "0|1901|2155|2000",
    "DATE": "'0000-00-00'|'2024-05-00'|'2024-00-00'|'9999-12-31'|'0001-01-01'|'2024-02-29'",
    "TIME": "'-838:59:59'|'838:59:59'|'00:00:00'|'-00:00:01'|'24:00:00'",
    "TIME(1)": "'-00:00:00.1'|'-01:02:03.9'|'100:00:00.5'|'-01:00:00'",
    "TIME(4)": "'-00:00:00.0001'|'-838:59:58.9999'|'00:00:00.1'",
    "TIME(6)": "'-00:00:00.000001'|'-12:34:56.789012'|'23:59:59.999999'|'00:00:00'",
    "DATETIME": "'0000-00-00 00:00:00'|'9999-12-31 23:59:59'|'2024-05-00 01:02:03'",
    "DATETIME(3)": "'2024-02-29 12:00:00.001'|'2024-02-29 12:00:00'|'0000-00-00 00:00:00'",
    "DATETIME(6)": "'1000-01-01 00:00:00.000001'|'9999-12-31 23:59:59.999999'",
    "TIMESTAMP": "'0000-00-00 00:00:00'|'1970-01-01 00:00:01'|'2038-01-19 03:14:07'",
    "TIMESTAMP(5)": "'2024-03-31 01:30:00.00001'|'2024-03-31 01:30:00'|'0000-00-00 00:00:00'",
    "ENUM('2','1','é','it''s','a\\\\b,c') CHARSET latin1": "'1'|'2'|'é'|'it''s'|5",
    f"ENUM({_MANY})": "'m0'|'m255'|'m299'",
    "SET('a','é','c','d','e','f','g','h','i')": "''|'é'|'a,i'|'a,é,c'",
    "CHAR(5)": "''|'a '|' b'|'😀'|'c\\0'",
    "CHAR(100)": "REPEAT('😀', 100)|'x'|''",
    "CHAR(3) CHARSET utf16": "'a'|'😀'|''|'\u2020'",
    "CHAR(3) CHARSET utf32": "'a'|'😀 '|''",
    "VARCHAR(5)": "''|'a '|'É'|'\\n\"'|'''\\\\'",
    "VARCHAR(300) CHARSET latin1 COLLATE latin1_german2_ci": "X'81'|'ü'|REPEAT('x', 300)|'€'",
    "VARCHAR(5) CHARSET sjis": "'表'|'ｱ'|'a'",
    "VARCHAR(5) CHARSET koi8r": "'ж'|'a'",
    "VARCHAR(5) CHARSET ucs2": "'ж'|''",
    "VARCHAR(5) CHARSET utf8mb3 COLLATE utf8mb3_bin": "'a'|'A'|'ж'",
    "BINARY(4)": "X''|X'01'|X'0020'|X'ffffffff'|X'20202020'",
    "VARBINARY(4)": "X''|X'00'|X'0000'|X'ff20'|X'ff'",
    "TEXT": "'abcdef'|'abx'|REPEAT('é', 8000)|''",
    "MEDIUMBLOB": "X'00010203'|X'ff'|REPEAT('z', 16000)",
}
MYSQL = {"VARCHAR(5) COLLATE utf8mb4_0900_bin": "'a'|'a '|'A'"}
MARIADB = {
    "UUID": "'123e4567-e89b-12d3-a456-426655440000'|'018f4e2a-7b3c-7def-8123-456789abcd00'"
    "|'00000000-0000-0000-0000-000000000000'|'f47ac10b-58cc-4372-a567-0e02b2c3d479'",
    "INET6": "'::'|'2001:db8::'|'::ffff:1.2.3.4'|'::1'",
    "INET4": "'0.0.0.0'|'10.0.0.0'|'255.255.255.255'",
    "VARCHAR(5) COLLATE utf8mb4_nopad_bin": "'a'|'a '|'A'",
    "CHAR(5) COLLATE utf8mb4_general_nopad_ci": "'a'|''|'é '",
    "VARCHAR(5) COLLATE utf8mb4_uca1400_ai_ci": "'a'|'ß'",
}


def key_types(is_mariadb):
    """Each type, the key's column as an index names it, and the values."""
    for spelling, values in (BOTH | (MARIADB if is_mariadb else MYSQL)).items():
        yield spelling, "id(3)" if spelling in ("TEXT", "MEDIUMBLOB") else "id", values.split("|")
