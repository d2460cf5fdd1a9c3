<?xml version="1.0" encoding="UTF-8"?>
<!-- Nothing is built from this: it names the jar with which Spark reads Iceberg tables in the tests. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>offtake</groupId>
  <artifactId>test-reader</artifactId>
  <version>1</version>
  <packaging>pom</packaging>
  <dependencies>
    <dependency>
      <groupId>org.apache.iceberg</groupId>
      <artifactId>iceberg-spark-runtime-4.1_2.13</artifactId>
      <version>1.12.0</version>
    </dependency>
  </dependencies>
</project>
