/** Connects over TCP as the NATS client does, but survives a reset that crosses its own closing of the socket. */

import type { Socket } from "node:net";
import {
  type ConnectionOptions,
  type NatsConnection,
  NatsConnectionImpl,
  setTransportFactory,
} from "@nats-io/transport-node";
import { nodeResolveHost, NodeTransport } from "@nats-io/transport-node/lib/node_transport.js";

/** The library takes every listener off a socket that it closes, and an error without one ends the process. */
class Transport extends NodeTransport {
  override setupHandlers(): void {
    super.setupHandlers();
    const socket: Socket = this.socket;
    const remove = socket.removeAllListeners.bind(socket);
    socket.removeAllListeners = (...events: [(string | symbol)?]): Socket => remove(...events).on("error", () => {});
  }
}

export function connectOverTcp(options: ConnectionOptions): Promise<NatsConnection> {
  setTransportFactory({ factory: (): Transport => new Transport(), dnsResolveFn: nodeResolveHost });
  return NatsConnectionImpl.connect(options);
}
