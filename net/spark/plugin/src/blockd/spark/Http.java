package blockd.spark;

import com.fasterxml.jackson.core.JsonProcessingException;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.File;
import java.io.IOException;
import java.io.OutputStream;
import java.net.InetSocketAddress;
import java.net.Socket;
import java.net.SocketTimeoutException;
import java.net.URI;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.nio.channels.SocketChannel;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.concurrent.Future;
import java.util.concurrent.ScheduledThreadPoolExecutor;
import java.util.concurrent.TimeUnit;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import javax.net.ssl.SSLSocket;

/**
 * One request to a daemon, on a connection of its own. Neither of the JDK's clients can send a file
 * by sendfile, or notice that a write has stalled. It speaks HTTP/1.0, whose reply ends with the
 * connection and has no chunks.
 */
final class Http implements AutoCloseable {
  static final ObjectMapper JSON = new ObjectMapper();

  private static final Pattern HEAD = Pattern.compile("HTTP/1\\.[01] (\\d{3}).*?\r\n\r\n", Pattern.DOTALL);
  private static final Pattern ERROR = Pattern.compile("(?im)^Blockd-Error: (\\S+)");
  private static final int PIECE = 1 << 20, TLS_PIECE = 128 << 10, MAX_REPLY = 4 << 20;
  /** Bytes a second at which a node may have to copy a block, after a replica has failed. */
  private static final long SLOWEST_COPY = 20 << 20;
  private static final ScheduledThreadPoolExecutor ALARMS = Threads.scheduler("blockd-timeouts", 1);

  /** Some bytes, and then a file unless that is null. */
  record Body(byte[] bytes, File file) {
    static final Body NONE = new Body(new byte[0], null);

    long size() {
      return bytes.length + (file == null ? 0 : file.length());
    }
  }

  /** A reply that is not a success. */
  static final class Refusal extends IOException {
    private static final long serialVersionUID = 1;
    final int status;
    private final String kind;

    Refusal(int status, String kind, String message) {
      super(message);
      this.status = status;
      this.kind = kind;
    }

    boolean full() {
      return kind.equals("disk-full");
    }

    /** Whether every node would say the same, now and in a minute. */
    boolean lasting() {
      return full() || status == 400 || status == 401 || status == 403;
    }
  }

  private final Settings settings;
  private final SocketChannel channel;
  private Socket socket;
  private Future<?> alarm;
  private volatile boolean timedOut;

  private Http(Settings settings) throws IOException {
    this.settings = settings;
    channel = SocketChannel.open();
    socket = channel.socket();
  }

  /** Returns the reply's body, which is a missing node if it is empty. */
  static JsonNode call(Settings settings, URI server, String method, String target, Body body) throws IOException {
    try (Http http = new Http(settings)) {
      return parse(server, http.exchange(server, method, target, body));
    }
  }

  private String exchange(URI server, String method, String target, Body body) throws IOException {
    try {
      allow(settings.timeout);
      connect(server);
      String head = method + " " + target + " HTTP/1.0\r\nHost: " + server.getAuthority() + "\r\nContent-Length: " + body.size()
          + (settings.token.isEmpty() ? "" : "\r\nAuthorization: Bearer " + settings.token) + "\r\n\r\n";
      OutputStream out = socket.getOutputStream();
      out.write(head.getBytes(StandardCharsets.US_ASCII));
      out.write(body.bytes());
      if (body.file() != null) {
        send(body.file());
      }
      allow(settings.timeout.plusSeconds(body.size() / SLOWEST_COPY));
      return new String(socket.getInputStream().readNBytes(MAX_REPLY), StandardCharsets.UTF_8);
    } catch (IOException e) {
      throw timedOut ? silent(server) : new IOException(server + ": " + e, e);
    }
  }

  private IOException silent(URI server) {
    return new SocketTimeoutException(server + " has been silent for " + settings.timeout.toSeconds() + " s");
  }

  private void connect(URI server) throws IOException {
    boolean secure = server.getScheme().equals("https");
    int port = server.getPort() >= 0 ? server.getPort() : secure ? 443 : 80;
    socket.setTcpNoDelay(true);
    socket.connect(new InetSocketAddress(server.getHost(), port));
    if (secure) {
      SSLSocket tls = (SSLSocket) settings.tls().getSocketFactory().createSocket(socket, server.getHost(), port, false);
      tls.setSSLParameters(settings.tlsParameters());
      socket = tls;
    }
  }

  private void send(File file) throws IOException {
    try (FileChannel in = FileChannel.open(file.toPath())) {
      ByteBuffer buffer = socket instanceof SSLSocket ? ByteBuffer.allocate(TLS_PIECE) : null;
      for (long at = 0, size = in.size(); at < size; ) {
        allow(settings.timeout);
        long sent = buffer == null ? in.transferTo(at, PIECE, channel) : copy(in, buffer);
        if (sent <= 0) {
          throw new IOException(file + " has been cut short");
        }
        at += sent;
      }
    }
  }

  private int copy(FileChannel in, ByteBuffer buffer) throws IOException {
    int n = in.read(buffer.clear());
    socket.getOutputStream().write(buffer.array(), 0, buffer.position());
    return n;
  }

  /** Breaks the connection unless this is called again within the time. */
  private void allow(Duration time) {
    if (alarm != null) {
      alarm.cancel(false);
    }
    alarm = ALARMS.schedule(() -> {
      timedOut = true;
      try (channel) {
        return channel.shutdownOutput(); // closing alone would not wake a sendfile
      }
    }, time.toMillis(), TimeUnit.MILLISECONDS);
  }

  private static JsonNode parse(URI server, String reply) throws IOException {
    Matcher head = HEAD.matcher(reply);
    if (!head.lookingAt()) {
      throw new IOException(server + (reply.isEmpty() ? " has closed the connection" : " does not speak HTTP"));
    }
    int status = Integer.parseInt(head.group(1));
    String body = reply.substring(head.end());
    if (status / 100 == 2) {
      return JSON.readTree(body);
    }
    String cause;
    try {
      cause = JSON.readTree(body).path("error").asText();
    } catch (JsonProcessingException e) {
      cause = body.lines().findFirst().orElse("");
    }
    Matcher kind = ERROR.matcher(head.group());
    String advice = status == 401 || status == 403 ? " (" + Settings.TOKEN + " must be that of a user who may modify spark/)" : "";
    throw new Refusal(status, kind.find() ? kind.group(1) : "", server + " answers " + status + ": " + cause + advice);
  }

  @Override
  public void close() throws IOException {
    alarm.cancel(false);
    channel.close();
  }
}
