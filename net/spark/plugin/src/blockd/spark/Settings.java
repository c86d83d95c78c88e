package blockd.spark;

import java.io.IOException;
import java.io.InputStream;
import java.net.URI;
import java.net.URISyntaxException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.GeneralSecurityException;
import java.security.KeyStore;
import java.security.cert.Certificate;
import java.security.cert.CertificateFactory;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.Locale;
import javax.net.ssl.SSLContext;
import javax.net.ssl.SSLParameters;
import javax.net.ssl.TrustManagerFactory;
import org.apache.spark.SparkConf;
import org.apache.spark.network.util.JavaUtils;

/** The settings under {@code spark.blockd}. No message of this class shows a token or a secret. */
final class Settings {
  static final String PREFIX = "spark.blockd.";
  static final String SERVERS = PREFIX + "servers";
  static final String TOKEN = PREFIX + "token";
  static final String SECRET = PREFIX + "secret";
  static final String CA = PREFIX + "tls.ca";
  static final String HOST_RULE = "Java takes only letters, digits, dots and dashes in a host's name";
  private static final List<String> NAMES = List.of(
      "servers", "token", "token.file", "secret", "secret.file", "tls.ca", "replicas", "timeout", "patience", "lease");

  final SparkConf conf;
  final List<URI> servers;
  /** Either is empty if there is none. */
  final String token, secret;
  final int replicas;
  /** How long a node may be silent before another is tried. */
  final Duration timeout;
  /** How long a call goes on trying. */
  final Duration patience;
  final Duration lease;
  private SSLContext tls;

  Settings(SparkConf conf) {
    this.conf = conf;
    for (var setting : conf.getAllWithPrefix(PREFIX)) {
      if (!NAMES.contains(setting._1())) {
        throw wrong("%s%s is no setting: there are %s", PREFIX, setting._1(), String.join(", ", NAMES));
      }
    }
    servers = Arrays.stream(text(SERVERS).split("[,\\s]+")).filter(s -> !s.isEmpty()).map(Settings::server).distinct().toList();
    if (servers.isEmpty()) {
      throw wrong("set %s to the address of a daemon or of some nodes, such as http://10.0.0.5:7070", SERVERS);
    }
    token = confidential(TOKEN, "").strip();
    if (!token.matches("\\p{Graph}*")) {
      throw wrong("%s has characters that no token has", TOKEN);
    }
    secret = confidential(SECRET, conf.get("spark.authenticate.secret", ""));
    String count = conf.get(PREFIX + "replicas", "2").strip();
    replicas = count.matches("\\d{1,2}") ? Integer.parseInt(count) : 0;
    if (replicas < 1 || replicas > 64) {
      throw wrong("%sreplicas is \"%s\": use a number from 1 to 64", PREFIX, count);
    }
    timeout = duration("timeout", "15s");
    patience = duration("patience", "60s");
    lease = duration("lease", "5min");
    if (conf.contains(CA)) {
      tls(); // to fail now
    }
  }

  static IllegalArgumentException wrong(String format, Object... values) {
    return new IllegalArgumentException("blockd's shuffle plugin: " + format.formatted(values));
  }

  private String text(String setting) {
    return conf.get(setting, "").strip();
  }

  private static URI server(String address) {
    if (address.contains("@")) {
      throw wrong("%s must hold no password: use %s", SERVERS, TOKEN);
    }
    try {
      URI url = new URI((address.contains("://") ? address : "http://" + address).toLowerCase(Locale.ROOT));
      if (url.getScheme().matches("https?") && url.getHost() != null && url.getPath().matches("/*") && url.getQuery() == null) {
        return url;
      }
    } catch (URISyntaxException e) {
      // It gets the message below.
    }
    throw wrong("an address in %s looks like http://10.0.0.5:7070, not \"%s\"%s",
        SERVERS, address, address.contains("_") ? ": " + HOST_RULE : "");
  }

  /** Reads a file as the daemon does: without a byte order mark, and the end of the last line. */
  private String confidential(String setting, String otherwise) {
    String file = text(setting + ".file");
    if (file.isEmpty()) {
      return conf.get(setting, otherwise);
    }
    if (conf.contains(setting)) {
      throw wrong("set %1$s or %1$s.file, but not both", setting);
    }
    try {
      return Files.readString(Path.of(file)).replaceAll("\\A\uFEFF|[\r\n]+\\z", "");
    } catch (IOException e) {
      throw wrong("cannot read %s.file, which the driver and every executor need: %s", setting, e);
    }
  }

  private Duration duration(String name, String otherwise) {
    String value = conf.get(PREFIX + name, otherwise);
    try {
      long seconds = JavaUtils.timeStringAsSec(value.replace(" ", ""));
      if (seconds >= 1 && seconds <= Duration.ofDays(7).toSeconds()) {
        return Duration.ofSeconds(seconds);
      }
    } catch (NumberFormatException e) {
      // It gets the message below.
    }
    throw wrong("%s%s is \"%s\": use a time from 1s to 7d, such as %s", PREFIX, name, value, otherwise);
  }

  /** Trusts the authorities in the file that is named, or else those of the JVM. */
  synchronized SSLContext tls() {
    try {
      if (tls == null) {
        tls = conf.contains(CA) ? trusting(Path.of(text(CA))) : SSLContext.getDefault();
      }
      return tls;
    } catch (IOException | GeneralSecurityException e) {
      throw wrong("cannot read certificates from %s, which the driver and every executor need: %s", CA, e);
    }
  }

  /** Has a certificate's name checked, which Java leaves off. */
  SSLParameters tlsParameters() {
    SSLParameters parameters = tls().getDefaultSSLParameters();
    parameters.setEndpointIdentificationAlgorithm("HTTPS");
    return parameters;
  }

  private static SSLContext trusting(Path file) throws IOException, GeneralSecurityException {
    KeyStore authorities = KeyStore.getInstance(KeyStore.getDefaultType());
    authorities.load(null, null);
    try (InputStream in = Files.newInputStream(file)) {
      for (Certificate certificate : CertificateFactory.getInstance("X.509").generateCertificates(in)) {
        authorities.setCertificateEntry("authority" + authorities.size(), certificate);
      }
    }
    if (authorities.size() == 0) {
      throw new IOException(file + " is empty");
    }
    TrustManagerFactory trust = TrustManagerFactory.getInstance(TrustManagerFactory.getDefaultAlgorithm());
    trust.init(authorities);
    SSLContext context = SSLContext.getInstance("TLS");
    context.init(null, trust.getTrustManagers(), null);
    return context;
  }
}
