<?xml version="1.0" encoding="UTF-8"?>
<!-- Run with -nr. It answers only the second INVITE and the second BYE, and wants an ACK for each 200. -->
<scenario name="retransmission_callee">
  <recv request="INVITE">
    <action><ereg regexp=".*" search_in="hdr" header="Via:" assign_to="via"/></action>
  </recv>
  <recv request="INVITE"/>
  <send><![CDATA[
    SIP/2.0 200 OK
    [last_Via:]
    [last_From:]
    [last_To:];tag=far[call_number]
    [last_Call-ID:]
    [last_CSeq:]
    Contact: <sip:201@[local_ip]:[local_port]>
    Content-Type: application/sdp
    Content-Length: [len]

    v=0
    o=- 1 1 IN IP4 [local_ip]
    s=-
    c=IN IP4 [media_ip]
    t=0 0
    m=audio [media_port] RTP/AVP 0
    a=sendrecv
  ]]></send>
  <recv request="ACK"/>
  <send><![CDATA[
    SIP/2.0 200 OK
    Via:[$via]
    [last_From:]
    [last_To:]
    [last_Call-ID:]
    CSeq: [last_cseq_number] INVITE
    Contact: <sip:201@[local_ip]:[local_port]>
    Content-Type: application/sdp
    Content-Length: [len]

    v=0
    o=- 1 1 IN IP4 [local_ip]
    s=-
    c=IN IP4 [media_ip]
    t=0 0
    m=audio [media_port] RTP/AVP 0
    a=sendrecv
  ]]></send>
  <recv request="ACK"/>
  <recv request="BYE"/>
  <recv request="BYE"/>
  <send><![CDATA[
    SIP/2.0 200 OK
    [last_Via:]
    [last_From:]
    [last_To:]
    [last_Call-ID:]
    [last_CSeq:]
    Content-Length: 0
  ]]></send>
</scenario>
