SELECT * EXCLUDE (ordinality)
FROM read_json('lake/bronze/shop/orders/*/rows.ndjson', hive_partitioning = true,
               union_by_name = true, sample_size = -1) WITH ORDINALITY
QUALIFY row_number() OVER (PARTITION BY id ORDER BY sync_id DESC, ordinality DESC) = 1;
