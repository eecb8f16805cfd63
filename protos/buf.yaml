version: v2
lint:
  use:
    - STANDARD
    - COMMENT_ENUM
    - COMMENT_FIELD
    - COMMENT_MESSAGE
    - COMMENT_RPC
    - COMMENT_SERVICE
  except:
    # Google's AIPs have a method return its resource, which these two rules forbid.
    - RPC_REQUEST_RESPONSE_UNIQUE
    - RPC_RESPONSE_STANDARD_NAME
