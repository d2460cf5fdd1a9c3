apiVersion: offtake/v1
kind: Source
metadata: {name: warehouse-db}
spec:
  type: jdbc
  engine: postgres
  host: db.example.com
  port: 5432
  database: sales
  credentials: {user: reader, secretRef: warehouse-db-reader}
  read: {tables: [public.orders, public.customers]}
  land: {schema: warehouse, format: iceberg}
  mode: batch
  incremental: {cursor: updated_at, lookback: 10m}
  schedule: {cron: "0 * * * *", timeZone: Europe/Oslo}
