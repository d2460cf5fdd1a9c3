import java.net.InetSocketAddress;
import java.util.Map;
import org.apache.hadoop.conf.Configuration;
import org.apache.iceberg.jdbc.JdbcCatalog;
import org.apache.iceberg.rest.RESTCatalogAdapter;
import org.apache.iceberg.rest.RESTCatalogServlet;
import org.eclipse.jetty.ee10.servlet.ServletContextHandler;
import org.eclipse.jetty.ee10.servlet.ServletHolder;
import org.eclipse.jetty.server.Server;

/** Apache's REST servlet over its JDBC catalog. Arguments: host, port, folder. */
public class IcebergRest {
  public static void main(String[] arguments) throws Exception {
    var files = new Configuration();
    // Hadoop's usual one leaves a checksum beside each file, as no object store does.
    files.set("fs.file.impl", "org.apache.hadoop.fs.RawLocalFileSystem");
    var catalog = new JdbcCatalog();
    catalog.setConf(files);
    catalog.initialize(
        "test",
        Map.of(
            "uri", "jdbc:sqlite:" + arguments[2] + "/catalog.db",
            "warehouse", arguments[2] + "/warehouse",
            "clients", "1",
            "jdbc.strict-mode", "true"));

    var routes = new ServletContextHandler();
    routes.addServlet(
        new ServletHolder(new RESTCatalogServlet(new RESTCatalogAdapter(catalog))), "/*");
    var server = new Server(new InetSocketAddress(arguments[0], Integer.parseInt(arguments[1])));
    server.setHandler(routes);
    server.start();
    server.join();
  }
}
