"""A REP server of libzmq's, which prints its endpoint and checks credentials."""

import sys

import zmq
import zmq.auth
from zmq.auth.thread import ThreadAuthenticator

context = zmq.Context()
rep = context.socket(zmq.REP)
rep.heartbeat_ivl = 1
rep.heartbeat_timeout = 30_000
authenticator = ThreadAuthenticator(context)
authenticator.start()
if sys.argv[1] == "PLAIN":
    authenticator.configure_plain(passwords={"alice": "sesame"})
    rep.plain_server = True
elif sys.argv[1] == "CURVE":
    authenticator.configure_curve(location=".")
    rep.curve_publickey, rep.curve_secretkey = zmq.auth.load_certificate("gateway.key_secret")
    rep.curve_server = True
rep.bind("tcp://127.0.0.1:*")
print(rep.getsockopt_string(zmq.LAST_ENDPOINT), flush=True)
while True:
    rep.send_multipart(rep.recv_multipart())
