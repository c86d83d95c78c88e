package blockd.spark;

import io.netty.buffer.ByteBuf;
import io.netty.buffer.ByteBufOutputStream;
import io.netty.channel.Channel;
import io.netty.channel.ChannelHandlerContext;
import io.netty.channel.FileRegion;
import io.netty.handler.codec.MessageToByteEncoder;
import io.netty.handler.ssl.SslHandler;
import java.io.IOException;
import java.nio.channels.Channels;
import java.nio.channels.WritableByteChannel;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutionException;
import javax.net.ssl.SSLEngine;
import org.apache.spark.network.TransportContext;
import org.apache.spark.network.client.TransportClient;
import org.apache.spark.network.client.TransportClientFactory;
import org.apache.spark.network.crypto.AuthClientBootstrap;
import org.apache.spark.network.sasl.SaslClientBootstrap;
import org.apache.spark.network.sasl.ShuffleSecretManager;
import org.apache.spark.network.server.NoOpRpcHandler;
import org.apache.spark.network.util.MapConfigProvider;
import org.apache.spark.network.util.TransportConf;

/**
 * One connection of Spark's own kind to each node's Spark port. The node says whether that takes TLS
 * and a secret, so neither depends on how Spark guards its own ports.
 */
final class Connections implements AutoCloseable {
  final TransportConf conf;
  private final Settings settings;
  private final Run run;
  private final TransportContext context;
  private final TransportClientFactory factory;
  private final Map<String, Slot> slots = new ConcurrentHashMap<>();

  /** Its lock is held while it connects. */
  private static final class Slot {
    private TransportClient client;
  }

  Connections(Settings settings, Run run) {
    this.settings = settings;
    this.run = run;
    conf = new TransportConf("shuffle", new MapConfigProvider(transportSettings(settings)));
    context = new TransportContext(conf, new NoOpRpcHandler(), false, true);
    factory = context.createClientFactory();
  }

  private static Map<String, String> transportSettings(Settings settings) {
    Map<String, String> values = new HashMap<>();
    values.put("spark.shuffle.io.clientThreads", String.valueOf(Math.min(8, Runtime.getRuntime().availableProcessors())));
    for (var setting : settings.conf.getAllWithPrefix("spark.shuffle.io.")) {
      values.put("spark.shuffle.io." + setting._1(), setting._2());
    }
    for (String name : List.of("io.connectionTimeout", "io.connectionCreationTimeout", "sasl.timeout")) {
      values.put("spark.shuffle." + name, settings.timeout.toSeconds() + "s");
    }
    values.put("spark.shuffle.io.maxRetries", String.valueOf(Integer.MAX_VALUE)); // Fetcher goes by time
    values.put("spark.shuffle.io.retryWait", "1s");
    values.put("spark.network.crypto.enabled", String.valueOf(settings.conf.getBoolean("spark.network.crypto.enabled", false)));
    values.put("spark.network.crypto.authEngineVersion", "2");
    values.put("spark.network.crypto.saslFallback", "false");
    return values;
  }

  record Link(Node node, TransportClient client) {}

  /** Fails as the last of the nodes did, if none can be reached. */
  Link toFirstOf(List<Node> nodes) throws IOException, InterruptedException {
    IOException failure = new IOException("there is no node");
    for (Node node : nodes) {
      try {
        return new Link(node, to(node));
      } catch (IOException e) {
        failure = e;
      }
    }
    throw failure;
  }

  private TransportClient to(Node node) throws IOException, InterruptedException {
    Slot slot = slots.computeIfAbsent(node.name, name -> new Slot());
    boolean wasSuspect = node.suspect;
    synchronized (slot) {
      if (slot.client != null && slot.client.isActive()) {
        return slot.client;
      }
      if (node.suspect && !wasSuspect) { // another task has waited for it meanwhile
        throw new IOException(node.url + " has just failed");
      }
      try {
        slot.client = open(node.port(settings));
        return slot.client;
      } catch (IOException e) {
        node.fail();
        throw e;
      }
    }
  }

  private TransportClient open(Node.Port port) throws IOException, InterruptedException {
    String name = "the Spark port " + port.host() + ":" + port.number();
    if (port.secret() && settings.secret.isEmpty()) {
      throw new IOException(name + " has a secret: set " + Settings.SECRET + ".file to a copy of --spark-secret-file");
    }
    TransportClient client = factory.createUnmanagedClient(port.host(), port.number());
    boolean ready = false;
    try {
      if (port.tls()) {
        secure(client.getChannel(), port);
      }
      if (port.secret()) {
        authenticate(client, port);
      }
      ready = true;
      return client;
    } catch (ExecutionException e) {
      throw new IOException("TLS with " + name + " has failed: " + e.getCause(), e);
    } catch (RuntimeException e) {
      throw new IOException(name + " has not taken " + Settings.SECRET + ": " + e.getMessage(), e);
    } finally {
      if (!ready) {
        client.getChannel().close();
      }
    }
  }

  /** Spark 3.5 has no TLS, and that of Spark 4 wants a key of the client's own. */
  private void secure(Channel channel, Node.Port port) throws ExecutionException, InterruptedException {
    SSLEngine engine = settings.tls().createSSLEngine(port.host(), port.number());
    engine.setUseClientMode(true);
    engine.setSSLParameters(settings.tlsParameters());
    SslHandler tls = new SslHandler(engine);
    tls.setHandshakeTimeoutMillis(settings.timeout.toMillis());
    channel.pipeline().addFirst(tls, new Flattener());
    tls.handshakeFuture().get();
  }

  /** Spark writes a request as a region, and TLS takes only buffers. */
  private static final class Flattener extends MessageToByteEncoder<FileRegion> {
    @Override
    protected void encode(ChannelHandlerContext context, FileRegion region, ByteBuf out) throws IOException {
      WritableByteChannel to = Channels.newChannel(new ByteBufOutputStream(out));
      while (region.transferred() < region.count()) {
        region.transferTo(to, region.transferred());
      }
    }
  }

  private void authenticate(TransportClient client, Node.Port port) {
    ShuffleSecretManager secrets = new ShuffleSecretManager();
    secrets.registerApp(run.name(), settings.secret);
    if (conf.encryptionEnabled() && !port.tls()) {
      new AuthClientBootstrap(conf, run.name(), secrets).doBootstrap(client, client.getChannel());
    } else {
      new SaslClientBootstrap(conf, run.name(), secrets).doBootstrap(client, client.getChannel());
    }
  }

  /** Ending the factory's threads closes the connections. */
  @Override
  public void close() {
    factory.close();
    context.close();
  }
}
