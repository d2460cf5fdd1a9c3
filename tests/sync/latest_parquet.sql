SELECT * EXCLUDE (ordinality)
FROM read_parquet('lake/bronze/shop/orders/*/rows.parquet', hive_partitioning = true,
                  union_by_name = true) WITH ORDINALITY
QUALIFY row_number() OVER (PARTITION BY id ORDER BY sync_id DESC, ordinality DESC) = 1;
