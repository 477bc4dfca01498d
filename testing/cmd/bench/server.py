"""The small Python server of a planned move. Like labserver, it answers each datagram with its host's name."""

import socket
import socketserver
import sys


class Answer(socketserver.BaseRequestHandler):
    def handle(self):
        self.request[1].sendto(socket.gethostname().encode(), self.client_address)


socketserver.UDPServer(("", int(sys.argv[1])), Answer).serve_forever()
